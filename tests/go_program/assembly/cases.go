//go:build hostile

// Package assembly hides an AVX instruction in several ways, and keeps the same bytes as data.
package assembly

import "fmt"

func plain()
func computed()
func overlapping()
func wholeTable() *[6]byte
func innerTable() *[6]byte

var Cases = map[string]func(){
	"plain":       plain,
	"computed":    computed,
	"overlapping": overlapping,
	"tables":      func() { fmt.Printf("%x %x\n", *wholeTable(), *innerTable()) },
}
