package resolver

import (
	"regexp"

	"github.com/keeldns/keeldns/resolver/internal/regexpsize"
)

// patterns holds each regular expression of a config once, however many rules have it.
// A reload takes over those that it keeps.
type patterns map[string]*pattern

type pattern struct {
	size     regexpsize.Size
	compiled *regexp.Regexp // nil until a rule needs it
}

// compile is [regexp.Compile].
func (ps patterns) compile(source string) (re *regexp.Regexp, err error) {
	p := ps[source]
	if p == nil {
		return regexp.Compile(source)
	}
	if p.compiled == nil {
		p.compiled, err = regexp.Compile(source)
	}
	return p.compiled, err
}
