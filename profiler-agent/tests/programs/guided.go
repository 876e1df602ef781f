// Hot calls that Go's compiler improves only with a profile. It runs until it is killed.
//
// build: go build -ldflags='-s -w -B 0x0123456789abcdef' -o guided $SRC
package main

type shape interface{ area(uint64) uint64 }

type square struct{ side uint64 }

// Its method is called through a wrapper that the compiler generates.
type circle struct{ radius, centre uint64 }

func (s *square) area(x uint64) uint64 { return x*s.side*x + x>>7 }

func (c circle) area(x uint64) uint64 { return x*c.radius*x + x>>c.centre }

// Too costly to be inlined unless it is known to be hot.
func scramble(x uint64) uint64 {
	x = (x^x>>30)*0xbf58476d1ce4e5b9 + (x^x>>11)*3
	x = (x^x>>27)*0x94d049bb133111eb + (x^x>>13)*5
	x = (x^x>>31)*0xd6e8feb86659fd93 + (x^x>>17)*7
	x = (x^x>>29)*0xff51afd7ed558ccd + (x^x>>19)*9
	x = (x^x>>33)*0xc4ceb9fe1a85ec53 + (x^x>>23)*11
	x = (x^x>>32)*0x9e3779b97f4a7c15 + (x^x>>25)*13
	return x
}

// It is inlined, so its call counts from the start line of an inlined frame.
func step(x uint64) uint64 {
	return scramble(x) + 1
}

//go:noinline
func measure(s shape, x uint64) uint64 {
	for i := 0; i < 4; i++ {
		x += s.area(x)
	}
	return x
}

//go:noinline
func measureAgain(s shape, x uint64) uint64 {
	for i := 0; i < 4; i++ {
		x += s.area(x)
	}
	return x
}

func main() {
	var first, second shape = &square{3}, circle{5, 7}
	for x := uint64(1); ; {
		x = measureAgain(second, measure(first, step(x)))
	}
}
