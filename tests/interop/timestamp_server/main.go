// Serves Sigstore's timestamp authority on loopback, at the port that is the only argument.
// Sigstore's own command always serves its metrics on every interface as well.
package main

import (
	"log"
	"os"
	"strconv"
	"time"

	// Importing the command sets its defaults, among them a signer that lives in memory.
	_ "github.com/sigstore/timestamp-authority/v2/cmd/timestamp-server/app"
	"github.com/sigstore/timestamp-authority/v2/pkg/server"
)

func main() {
	port, err := strconv.Atoi(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	api := server.NewRestAPIServer("127.0.0.1", port, []string{"http"}, false, time.Minute, time.Minute)
	log.Fatal(api.Serve())
}
