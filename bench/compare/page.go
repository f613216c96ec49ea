//go:build e2e && linux

package main

import (
	"fmt"
	"os"
	"strings"
)

// The lines between which a page has the tables.
const (
	pageBegin = "<!-- compare: begin -->"
	pageEnd   = "<!-- compare: end -->"
)

// readPage returns what a page has before and after the tables.
func readPage(path string) (before, after string, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", "", err
	}
	before, rest, _ := strings.Cut(string(text), pageBegin)
	_, after, found := strings.Cut(rest, pageEnd)
	if !found {
		return "", "", fmt.Errorf("%s needs the line %s, and after it %s", path, pageBegin, pageEnd)
	}
	return before, after, nil
}

func updatePage(path, tables string) error {
	before, after, err := readPage(path)
	if err != nil {
		return err
	}
	section := pageBegin + "\n\n" + tables + "\n" + pageEnd
	if strings.HasSuffix(before, "\r\n") {
		section = strings.ReplaceAll(section, "\n", "\r\n")
	}
	return os.WriteFile(path, []byte(before+section+after), 0o644)
}
