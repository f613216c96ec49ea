mode: link-local
startupTaint: example.test/dns
