//go:build e2e && linux

package nodelab

import "path/filepath"

// Binary is the path of the keeldns that [Main] built.
func Binary() string { return filepath.Join(programs, "keeldns") }
