// Allocates, sorts and hashes, as a Go service does.
package main

import (
	"crypto/sha256"
	"fmt"
	"math/rand"
	"sort"
	"strconv"
)

type record struct {
	name  string
	score int
}

func main() {
	random, digest := rand.New(rand.NewSource(1)), sha256.New()
	for round := 0; round < 12; round++ {
		records, byName := []*record{}, map[string]*record{}
		for i := 0; i < 100000; i++ {
			each := &record{"record " + strconv.Itoa(random.Int()), random.Intn(1000)}
			records = append(records, each)
			byName[each.name] = each
		}
		sort.Slice(records, func(i, j int) bool { return records[i].name < records[j].name })
		for _, each := range records {
			fmt.Fprintln(digest, each.name, byName[each.name].score)
		}
	}
	fmt.Printf("%x\n", digest.Sum(nil))
}
