package main

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// The first byte of a key says what it signs.
const (
	logKeyType     = 1
	witnessKeyType = 4
)

type checkpoint struct {
	origin    string
	size      int64
	root      tlog.Hash
	witnesses []string // The policy's names for those that cosigned.
}

// A policy is whom the auditor trusts: the log's key, and a quorum of witnesses.
type policy struct {
	log       key
	witnesses []witness
	groups    []group
	quorum    string
}

type group struct {
	name      string
	threshold int
	members   []string
}

// open checks the log's signature and the witnesses' cosignatures of a checkpoint.
func (p *policy) open(signed string) (c checkpoint, err error) {
	current, err := p.followHandovers(signed)
	if err != nil {
		return c, err
	}
	verifier, err := note.NewVerifier(current)
	if err != nil {
		return c, err
	}
	n, err := note.Open([]byte(signed), note.VerifierList(verifier))
	if err != nil {
		return c, fmt.Errorf("the checkpoint is not signed by the log's key (%w)", err)
	}
	lines := append(strings.Split(n.Text, "\n"), "", "")
	c.origin = lines[0]
	c.size, err = strconv.ParseInt(lines[1], 10, 64)
	if err == nil {
		c.root, err = tlog.ParseHash(lines[2])
	}
	if err != nil {
		return c, errors.New("the signed note is not a checkpoint")
	}
	for _, w := range p.witnesses {
		_, err := note.Open([]byte(signed), note.VerifierList(w))
		if absent := new(note.UnverifiedNoteError); err == nil {
			c.witnesses = append(c.witnesses, w.label)
		} else if !errors.As(err, &absent) {
			return c, fmt.Errorf("the cosignature of %s is false", w.label)
		}
	}
	if !p.isMetBy(c.witnesses) {
		return c, fmt.Errorf("the checkpoint lacks a quorum; it is cosigned by %v", c.witnesses)
	}
	// A witness starts each origin from nothing, so it would cosign a rewritten log under a new one.
	if c.origin != p.log.name {
		if c.witnesses = nil; p.quorum != "none" {
			return c, fmt.Errorf("the origin %s is not the name of your key", c.origin)
		}
	}
	return c, nil
}

// followHandovers returns the key that the log's key has handed over to, or else that key itself.
func (p *policy) followHandovers(signed string) (string, error) {
	parts := strings.Split(p.log.name, "/")
	current, err := note.NewEd25519VerifierKey(strings.Join(parts[:min(2, len(parts))], "/"), p.log.raw)
	if err != nil {
		return "", err
	}
	var unverified *note.UnverifiedNoteError
	if _, err := note.Open([]byte(signed), nil); !errors.As(err, &unverified) {
		return "", errors.New("the checkpoint is not a signed note")
	}
	for _, line := range unverified.Note.UnverifiedSigs {
		if line.Name != "minutebook/handover" {
			continue
		}
		carried, _ := base64.StdEncoding.DecodeString(line.Base64) // Open has checked it.
		handover := carried[4:]
		text := strings.Split(string(handover), "\n")
		if len(text) < 4 || text[0] != "minutebook/handover/v1" {
			return "", errors.New("a handover is malformed")
		}
		for _, signer := range text[1:3] {
			verifier, err := note.NewVerifier(signer)
			if err == nil {
				_, err = note.Open(handover, note.VerifierList(verifier))
			}
			if err != nil {
				return "", errors.New("a handover is not signed by both of its keys")
			}
		}
		if text[1] == current {
			current = text[2]
		}
	}
	return current, nil
}

func (p *policy) isMetBy(cosigners []string) bool {
	met := append([]string{"none"}, cosigners...)
	for _, g := range p.groups {
		count := 0
		for _, name := range met {
			if slices.Contains(g.members, name) {
				count++
			}
		}
		if count >= g.threshold {
			met = append(met, g.name)
		}
	}
	return slices.Contains(met, p.quorum)
}

func parsePolicy(logKey, text string) (p *policy, err error) {
	p = &policy{}
	if p.log, err = parseKey(logKey, logKeyType); err != nil {
		return nil, err
	}
	taken := map[string]bool{"none": true} // Nothing may be listed twice, or it would count twice.
	isNew := func(name string) bool {
		defer func() { taken[name] = true }()
		return !taken[name]
	}
	for number, line := range strings.Split(text, "\n") {
		ok := true
		switch words := strings.Fields(line); {
		case len(words) == 0 || words[0][0] == '#' || words[0] == "log":
		case words[0] == "witness" && len(words) >= 3:
			k, err := parseKey(words[2], witnessKeyType)
			p.witnesses = append(p.witnesses, witness{k, words[1]})
			ok = err == nil && isNew(words[1]) && isNew(string(k.raw))
		case words[0] == "group" && len(words) >= 4:
			g := group{name: words[1], members: words[3:]}
			if g.threshold = map[string]int{"any": 1, "all": len(g.members)}[words[2]]; g.threshold == 0 {
				g.threshold, _ = strconv.Atoi(words[2])
			}
			p.groups = append(p.groups, g)
			ok = g.threshold > 0 && !slices.Contains(g.members, "none") && isNew(g.name)
		case words[0] == "quorum" && len(words) == 2 && p.quorum == "":
			p.quorum = words[1]
		default:
			ok = false
		}
		if !ok {
			return nil, fmt.Errorf("line %d of the policy is malformed, or repeats a witness", number+1)
		}
	}
	if p.quorum == "" {
		return nil, errors.New("the policy has no quorum line")
	}
	return p, nil
}

type key struct {
	name string
	id   uint32
	raw  ed25519.PublicKey
}

func parseKey(text string, keyType byte) (key, error) {
	parts := append(strings.SplitN(text, "+", 3), "", "")
	typed, err := base64.StdEncoding.DecodeString(parts[2])
	id := sha256.Sum256(append([]byte(parts[0]+"\n"), typed...))
	if err != nil || len(typed) != 1+ed25519.PublicKeySize || typed[0] != keyType ||
		parts[1] != fmt.Sprintf("%x", id[:4]) {
		return key{}, fmt.Errorf("a key is not NAME+ID+KEY of type %d", keyType)
	}
	return key{parts[0], binary.BigEndian.Uint32(id[:]), typed[1:]}, nil
}

// A witness is a note.Verifier of cosignatures.
type witness struct {
	key
	label string
}

func (w witness) Name() string    { return w.name }
func (w witness) KeyHash() uint32 { return w.id }

func (w witness) Verify(text, signature []byte) bool {
	if len(signature) != 8+ed25519.SignatureSize {
		return false
	}
	message := fmt.Appendf(nil, "cosignature/v1\ntime %d\n%s", binary.BigEndian.Uint64(signature), text)
	return ed25519.Verify(w.raw, message, signature[8:])
}
