// Command web is the workload of tests that run real kubelets.
package main

import (
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
)

func main() {
	listen := flag.String("listen", ":8080", "the address to serve on")
	needs := flag.String("needs", "/", "exit if this file is missing, as a vendor's agent does on a foreign machine")
	flag.Parse()
	if _, err := os.Stat(*needs); err != nil {
		log.Fatal(err)
	}
	log.Fatal(http.ListenAndServe(*listen, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "ok")
	})))
}
