// Spends its time in a function that is inlined into a method. It is built with and without symbols.
//
// build: printf 'package main\n// int one(void) { return 1; }\nimport "C"\nvar _ = C.one()\n' > c.go
// build: cp $SRC main.go; echo 'module names' > go.mod; export CC=${CROSS}gcc
// build: CGO_ENABLED=0 go build -o pure
// build: CGO_ENABLED=0 go build -o pure-stripped -ldflags='-s -w'
// build: CGO_ENABLED=1 go build -o cgo -ldflags=-linkmode=external
// build: ${CROSS}strip cgo -o cgo-stripped
package main

import "time"

type parser struct{ sum int }

func checksum(sum int) int {
	for n := 0; n < 200000; n++ { sum = sum*31 + n } // hot line
	return sum
}

//go:noinline
func (p *parser) parse() {
	p.sum = checksum(p.sum) // calling line
}

func main() {
	p := &parser{}
	for started := time.Now(); time.Since(started) < 700*time.Millisecond; {
		p.parse()
	}
}
