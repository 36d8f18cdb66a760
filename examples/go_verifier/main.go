// Verifies a Minutebook bundle with none of Minutebook's code.
//
// It follows docs/reference/storage-format.md, and uses only the standard library and Go's own
// packages for transparency logs. It does not check the bundle's RFC 3161 timestamps.
//
//	go run . -key log.pub -policy witnesses.policy case.bundle
package main

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"strings"
)

const byteOrderMark = "\ufeff"

func main() {
	keyFile := flag.String("key", "", "the `file` with the log's public key")
	policyFile := flag.String("policy", "", "the `file` with your witnesses' keys and their quorum")
	flag.Parse()
	if *keyFile == "" || flag.NArg() != 1 {
		fmt.Fprintln(os.Stderr, "Usage: go_verifier -key FILE [-policy FILE] BUNDLE")
		os.Exit(2)
	}
	report, err := run(*keyFile, *policyFile, flag.Arg(0))
	if err != nil {
		fmt.Fprintf(os.Stderr, "NOT VERIFIED: %v.\n", err)
		os.Exit(1)
	}
	fmt.Printf("Verified.\n%s\n", strings.Join(report, "\n"))
}

func run(keyFile, policyFile, bundleFile string) ([]string, error) {
	key, err := readText(keyFile)
	if err != nil {
		return nil, err
	}
	rules := "quorum none"
	if policyFile != "" {
		if rules, err = readText(policyFile); err != nil {
			return nil, err
		}
	}
	key, _, _ = strings.Cut(key, "\n") // "audit key --all" lists the current key first.
	trusted, err := parsePolicy(strings.TrimSpace(key), rules)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(bundleFile)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	buffered := bufio.NewReader(file)
	if start, _ := buffered.Peek(len(byteOrderMark)); string(start) == byteOrderMark {
		buffered.Discard(len(start))
	}
	r := reader{lines: json.NewDecoder(buffered)}
	r.lines.UseNumber()
	if err := r.verify(trusted); err != nil {
		return nil, fmt.Errorf("at line %d, %w", r.number, err)
	}
	return r.report, nil
}

func readText(name string) (string, error) {
	text, err := os.ReadFile(name)
	return strings.TrimSpace(strings.TrimPrefix(string(text), byteOrderMark)), err
}
