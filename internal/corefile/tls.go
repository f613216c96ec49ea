package corefile

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
)

// TLS is the tls option of a forward. Its zero value trusts the system's
// certificate authorities and presents no certificate.
type TLS struct {
	CertFile, KeyFile, CAFile string
	// cert, key and ca are what the files held.
	cert, key, ca string
}

// TLSConfig returns the settings for connecting to t, one of s.Targets, or nil
// if it does not use TLS. It reads no file.
func (s Source) TLSConfig(t Target) (*tls.Config, error) {
	if !t.TLS {
		return nil, nil
	}
	return s.TLS.config(cmp.Or(t.ServerName, t.Addr.Addr().WithZone("").String()))
}

func (t TLS) config(serverName string) (*tls.Config, error) {
	config := &tls.Config{ServerName: serverName, MinVersion: tls.VersionTLS12}
	if t.CAFile != "" {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM([]byte(t.ca)) {
			return nil, fmt.Errorf("%s holds no certificate in PEM format", quote(t.CAFile))
		}
	}
	if t.CertFile != "" {
		pair, err := tls.X509KeyPair([]byte(t.cert), []byte(t.key))
		if err != nil {
			return nil, fmt.Errorf("%s and %s are not a certificate and its key: %w", quote(t.CertFile), quote(t.KeyFile), err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
