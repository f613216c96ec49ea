package hosts

import (
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/keeldns/keeldns/internal/textfile"
	"github.com/keeldns/keeldns/resolver/internal/wire"
)

const (
	maxFileSize = 16 << 20
	// maxWarnings bounds what one file can put in the log.
	maxWarnings = 20
)

// File is a hosts file that is read again whenever it has changed.
type File struct {
	Path string
	read fs.FileInfo // as it was when last read
}

// Contents is what a file held. Other programs write it, so a bad line costs only
// that line, and a bad name only that name.
type Contents struct {
	Entries  []Entry
	Warnings []string
	Modified time.Time
}

// Read returns the contents, or nil if they have been returned before.
func (f *File) Read() (*Contents, error) {
	file, err := os.OpenFile(f.Path, textfile.OpenFlags, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if f.read != nil && os.SameFile(f.read, info) && f.read.Size() == info.Size() && f.read.ModTime().Equal(info.ModTime()) {
		return nil, nil
	}
	data, err := textfile.Read(file, maxFileSize)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.Path, err)
	}
	f.read = info
	c := parse(f.Path, textfile.Plain(data))
	c.Modified = info.ModTime()
	return c, nil
}

func parse(path, text string) *Contents {
	c, number := new(Contents), 0
	warn := func(problem string) {
		if len(c.Warnings) < maxWarnings {
			c.Warnings = append(c.Warnings, fmt.Sprintf("%s:%d: %s", path, number, problem))
		}
	}
	for line := range strings.Lines(text) {
		number++
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Fields(line)
		if len(fields) == 0 {
			continue
		}
		addr, err := netip.ParseAddr(fields[0])
		if err != nil {
			warn(fmt.Sprintf("%.60q is not an IP address", fields[0]))
			continue
		}
		if len(fields) == 1 {
			warn("the address has no name")
		}
		e := Entry{Addr: addr}
		for _, field := range fields[1:] {
			if name, err := wire.ParseZone(field); err == nil {
				e.Names = append(e.Names, name)
			} else {
				warn(fmt.Sprintf("%.60q is not a domain name", field))
			}
		}
		c.Entries = append(c.Entries, e)
	}
	return c
}
