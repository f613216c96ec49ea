//go:build e2e && linux

package nodelab

import "path/filepath"

// Program is the path of the keeldns binary that [Main] built.
func Program() string { return filepath.Join(programs, "keeldns") }
