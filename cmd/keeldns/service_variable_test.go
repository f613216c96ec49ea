package main

import (
	"strings"
	"testing"
)

func TestMissingDNSServiceIsNamed(t *testing.T) {
	for args, want := range map[string]string{
		"-localip=169.254.20.10,$(KUBE_DNS_SERVICE_HOST)": `did not find "kube-dns": there is no DNS Service`,
		"-cluster-dns=$(RKE2_COREDNS_SERVICE_HOST)":       `did not find "rke2-coredns": there is no DNS Service`,
		"-localip=169.254.20.10, -cluster-dns=":           "there is no DNS Service",
		"-cluster-dns=$(OTHER)":                           "give an IP address",
	} {
		var stdout, stderr strings.Builder
		if code := run(strings.Fields(args), &stdout, &stderr); code != 2 || !strings.Contains(stderr.String(), want) {
			t.Errorf("keeldns %s: exit %d with %q, want 2 with %q", args, code, &stderr, want)
		}
	}
}
