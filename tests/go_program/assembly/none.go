//go:build !hostile

package assembly

var Cases map[string]func()
