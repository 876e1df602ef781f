// A web server that encodes and compresses JSON, and clients that keep it busy.
package main

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
)

func serve(out http.ResponseWriter, _ *http.Request) {
	rows := map[string][]int{}
	for n := 0; n < 200; n++ {
		rows[fmt.Sprint("row", n)] = make([]int, n%7)
	}
	zipped := gzip.NewWriter(out)
	json.NewEncoder(zipped).Encode(rows)
	zipped.Close()
}

func fetch(url string) {
	for {
		response, err := http.Get(url)
		if err != nil {
			panic(err)
		}
		io.Copy(io.Discard, response.Body)
		response.Body.Close()
	}
}

func main() {
	server := httptest.NewServer(http.HandlerFunc(serve))
	go fetch(server.URL)
	fmt.Println("ready")
	fetch(server.URL)
}
