package wire

import "strings"

// Text spells a wire-format name so that it is one word wherever it is put. Every
// byte that is unprintable or means something in a zone file, a dot inside a label
// among them, becomes a backslash and three digits. So a dot always ends a label,
// and no part of the result holds a space, a quote, a comment or a directive.
func Text[N ~string | ~[]byte](name N) string {
	if name[0] == 0 {
		return "."
	}
	text := make([]byte, 0, maxName)
	for at := 0; name[at] != 0; {
		end := at + 1 + int(name[at])
		for at++; at < end; at++ {
			if c := name[at]; c <= ' ' || c > '~' || strings.IndexByte(`."'();@$\`, c) >= 0 {
				text = append(text, '\\', '0'+c/100, '0'+c/10%10, '0'+c%10)
			} else {
				text = append(text, c)
			}
		}
		text = append(text, '.')
	}
	return string(text)
}

// String is z as [Text].
func (z Zone) String() string { return Text(z) }

// Owner is the name with which k starts.
func (k Key) Owner() Zone { return Zone(KeyName(k)) }
