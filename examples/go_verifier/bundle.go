package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/tlog"
)

// A line of a bundle has exactly one of these fields.
type line struct {
	Bundle *struct {
		Format     int
		SessionID  string `json:"session_id"`
		Checkpoint string
		Timestamps json.RawMessage // This program does not check them.
	}
	Statement *struct {
		Text  data
		Event event
	}
	Stream *struct {
		StreamID   string `json:"stream_id"`
		Version    int
		Withheld   []int
		Destroyed  *event
		Redactions []event
	}
	Attestation *event
	Event       *event
	Chunk       *struct {
		Data data
		Last bool
	}
}

type event struct {
	Epoch          string
	Position       int64
	RecordedMicros int64 `json:"recorded_micros"`
	Envelope       data
	ContentDigest  data `json:"content_digest"`
	Hashes         []data
	Salt, Content  data
}

// data is bytes that a bundle writes in URL-safe base64.
type data []byte

func (d *data) UnmarshalText(text []byte) (err error) {
	*d, err = base64.URLEncoding.DecodeString(string(text))
	return err
}

type envelope struct {
	StreamID          string `json:"stream_id"`
	Version           int
	Type              string
	ContentCommitment string `json:"content_commitment"`
	Facts             json.RawMessage
}

// facts has what this program reads of the five types of event that it looks into.
type facts struct {
	Relation        string
	ParentID        string `json:"parent_id"`
	Fork            *struct{ Version int }
	Versions        []int
	SessionID       string `json:"session_id"`
	StatementSHA256 string `json:"statement_sha256"`
	First           int
	Commitments     []string
}

type statement struct {
	SessionID string `json:"session_id"`
	Streams   []statedStream
	LeftOut   []struct {
		StreamID string `json:"stream_id"`
		Reason   string
	} `json:"left_out"`
}

type statedStream struct {
	StreamID      string `json:"stream_id"`
	Version       int
	LaterVersions int    `json:"later_versions"`
	SubagentOf    string `json:"subagent_of"`
	Withheld      []int
}

type blob struct {
	SHA256 string
	Size   int64
}

// A reader verifies a bundle from its first line to its last. Its report counts only if it ends
// without an error.
type reader struct {
	lines       *json.Decoder
	number      int
	tree        checkpoint
	attestation facts
	blobs       map[blob]bool
	report      []string
}

func (r *reader) say(format string, values ...any) {
	r.report = append(r.report, fmt.Sprintf(format, values...))
}

func (r *reader) next() (l line, err error) {
	r.number++
	// Decoding straight into a struct would merge repeated fields and ignore the case of names, so
	// this program could verify other bytes than those that a reader of the file is shown.
	var object any
	if err = r.lines.Decode(&object); err == io.EOF {
		return l, errors.New("the bundle ends too early")
	} else if err != nil || !hasPlainNames(object) {
		return l, errors.New("the line is malformed")
	}
	text, _ := json.Marshal(object)
	strict := json.NewDecoder(bytes.NewReader(text))
	strict.DisallowUnknownFields()
	err = strict.Decode(&l)
	fields := []bool{l.Bundle != nil, l.Statement != nil, l.Stream != nil, l.Attestation != nil, l.Event != nil, l.Chunk != nil}
	if err == nil && len(slices.DeleteFunc(fields, func(isSet bool) bool { return !isSet })) != 1 {
		err = errors.New("the line does not have exactly one field")
	}
	return l, err
}

func hasPlainNames(value any) bool {
	list, _ := value.([]any)
	object, _ := value.(map[string]any)
	for name, it := range object {
		if strings.Trim(name, "abcdefghijklmnopqrstuvwxyz_") != "" || !hasPlainNames(it) {
			return false
		}
	}
	return !slices.ContainsFunc(list, func(it any) bool { return !hasPlainNames(it) })
}

func (r *reader) verify(trusted *policy) error {
	first, err := r.next()
	if err != nil {
		return err
	}
	if first.Bundle == nil || first.Bundle.Format != 2 {
		return errors.New("this is not a bundle of format 2, so nothing shows that it is whole")
	}
	if r.tree, err = trusted.open(first.Bundle.Checkpoint); err != nil {
		return err
	}
	r.say("The log %s has these events at size %d.", r.tree.origin, r.tree.size)
	r.say("The checkpoint is cosigned by %d of your witnesses: %v.", len(r.tree.witnesses), r.tree.witnesses)
	stated, err := r.statement(first.Bundle.SessionID)
	if err != nil {
		return err
	}
	// The session comes first, and each fork is followed by its parent up to the point of the fork.
	dueID, dueVersion := stated.SessionID, stated.Streams[0].Version
	for _, s := range stated.Streams {
		created, err := r.stream(s)
		if err != nil {
			return fmt.Errorf("in the session %s, %w", s.StreamID, err)
		}
		isDue := s.StreamID == dueID && s.Version == dueVersion
		if s.SubagentOf != "" {
			isChild := created.ParentID == "" || created.ParentID == s.SubagentOf
			isDue = dueID == "" && created.Relation == "subagent" && isChild
		}
		if !isDue {
			return fmt.Errorf("the session %s is not related to the others as stated", s.StreamID)
		}
		if dueID = ""; created.Fork != nil {
			dueID, dueVersion = created.ParentID, created.Fork.Version
		}
	}
	if dueID != "" {
		return fmt.Errorf("the ancestor %s is missing", dueID)
	}
	if _, err := r.lines.Token(); err != io.EOF {
		return errors.New("more data follows the last event")
	}
	for _, it := range stated.LeftOut {
		r.say("The subagent %s is left out (%s).", it.StreamID, it.Reason)
	}
	return nil
}

// statement reads the second line, and checks that the log has the statement's hash.
func (r *reader) statement(sessionID string) (s statement, err error) {
	l, err := r.next()
	if err != nil {
		return s, err
	}
	if l.Statement == nil {
		return s, errors.New("the signed statement is missing")
	}
	_, signed, err := r.provenAs("bundle.stated", &l.Statement.Event)
	if err != nil {
		return s, err
	}
	if digest := sha256.Sum256(l.Statement.Text); hex.EncodeToString(digest[:]) != signed.StatementSHA256 {
		return s, errors.New("the statement is not the one that was signed")
	}
	if json.Unmarshal(l.Statement.Text, &s) != nil || s.SessionID != sessionID || len(s.Streams) == 0 {
		return s, errors.New("the statement is not about this session")
	}
	r.say("The log states that the session had these versions at %s:",
		time.UnixMicro(l.Statement.Event.RecordedMicros).UTC().Format(time.RFC3339))
	return s, nil
}

// stream verifies every version of one session, and returns the facts of its creation.
func (r *reader) stream(stated statedStream) (created facts, err error) {
	l, err := r.next()
	if err != nil {
		return created, err
	}
	s := l.Stream
	if s == nil || s.StreamID != stated.StreamID || s.Version != stated.Version || s.Version < 1 ||
		!slices.Equal(s.Withheld, stated.Withheld) {
		return created, errors.New("the stream is missing, or differs from the signed statement")
	}
	if s.Destroyed != nil {
		if id, _, err := r.provenAs("session.key_destroyed", s.Destroyed); err != nil || id != s.StreamID {
			return created, errors.New("the erasure is not proven")
		}
	}
	redacted, withheld := map[int]bool{}, map[int]bool{}
	for _, version := range s.Withheld {
		withheld[version] = true
	}
	for _, redaction := range s.Redactions {
		id, said, err := r.provenAs("session.content_redacted", &redaction)
		if err != nil || id != s.StreamID {
			return created, errors.New("a redaction is not proven")
		}
		for _, version := range said.Versions {
			redacted[version] = true
		}
	}
	r.blobs = map[blob]bool{}
	for version := 1; version <= s.Version; version++ {
		e, header, err := r.event()
		if err != nil {
			return created, err
		}
		if header.StreamID != s.StreamID || header.Version != version {
			return created, fmt.Errorf("version %d is missing", version)
		}
		if version == 1 && (header.Type != "session.created" || json.Unmarshal(header.Facts, &created) != nil) {
			return created, errors.New("the stream is not a session")
		}
		switch hidden := s.Destroyed != nil || withheld[version]; {
		case e.Content != nil && hidden:
			err = errors.New("the event has content, but is listed as erased or withheld")
		case e.Content != nil:
			err = r.content(e, header)
		case e.ContentDigest != nil && !hidden && !redacted[version]:
			err = errors.New("the content is gone, and nothing accounts for it")
		}
		if err != nil {
			return created, err
		}
	}
	r.say("  %s: %d versions (%d later ones left out, %d withheld, %d redacted, erased: %t)",
		s.StreamID, s.Version, stated.LaterVersions, len(withheld), len(redacted), s.Destroyed != nil)
	return created, nil
}

// event reads and proves the next event. An attestation before it replaces the current one.
func (r *reader) event() (*event, envelope, error) {
	l, err := r.next()
	if err == nil && l.Attestation != nil {
		if _, r.attestation, err = r.provenAs("content.attested", l.Attestation); err == nil {
			r.say("  Some of the next session's content is proven only by a later attestation.")
			l, err = r.next()
		}
	}
	if err == nil && l.Event == nil {
		err = errors.New("an event is missing")
	}
	if err != nil {
		return nil, envelope{}, err
	}
	header, err := r.proven(l.Event)
	return l.Event, header, err
}

// proven checks that the checkpoint's tree holds the event, and only then parses its envelope.
func (r *reader) proven(e *event) (header envelope, err error) {
	epoch, err := hex.DecodeString(e.Epoch)
	digest := make([]byte, sha256.Size)
	if err != nil || len(epoch) != 16 ||
		e.ContentDigest != nil && (len(e.ContentDigest) != sha256.Size || bytes.Equal(e.ContentDigest, digest)) {
		return header, errors.New("the event is malformed")
	}
	copy(digest, e.ContentDigest)
	envelopeDigest := sha256.Sum256(e.Envelope)
	leaf := append([]byte{1}, epoch...) // RecordHash adds the leaf prefix.
	leaf = binary.BigEndian.AppendUint64(leaf, uint64(e.Position))
	leaf = binary.BigEndian.AppendUint64(leaf, uint64(e.RecordedMicros))
	leaf = slices.Concat(leaf, envelopeDigest[:], digest)
	var proof tlog.RecordProof
	for _, hash := range e.Hashes {
		if len(hash) != tlog.HashSize {
			return header, errors.New("the proof is malformed")
		}
		proof = append(proof, tlog.Hash(hash))
	}
	if tlog.CheckRecord(proof, r.tree.size, r.tree.root, e.Position-1, tlog.RecordHash(leaf)) != nil {
		return header, errors.New("the checkpoint does not include this event")
	}
	return header, json.Unmarshal(e.Envelope, &header)
}

// provenAs proves an event that must be of one type, and returns its stream's id and its facts.
func (r *reader) provenAs(eventType string, e *event) (streamID string, said facts, err error) {
	header, err := r.proven(e)
	if err == nil && header.Type != eventType {
		err = fmt.Errorf("the event is not a %s", eventType)
	}
	if err == nil {
		err = json.Unmarshal(header.Facts, &said)
	}
	return header.StreamID, said, err
}

// content checks an event's content against its commitment, and then the blobs that it names.
func (r *reader) content(e *event, header envelope) error {
	committed, a := header.ContentCommitment, r.attestation
	if at := header.Version - a.First; committed == "" && e.ContentDigest != nil &&
		a.SessionID == header.StreamID && at >= 0 && at < len(a.Commitments) {
		committed = a.Commitments[at]
	}
	digest := sha256.Sum256(slices.Concat(e.Salt, e.Content))
	if len(e.Salt) != 16 || base64.StdEncoding.EncodeToString(digest[:]) != committed {
		return errors.New("the content is not what was recorded")
	}
	type holder struct{ Blob *blob }
	var named struct {
		Original struct{ Splices []holder }
		Parts    []holder
	}
	document, _, _ := bytes.Cut(e.Content, []byte("\n"))
	if err := json.Unmarshal(document, &named); err != nil {
		return err
	}
	for _, it := range slices.Concat(named.Original.Splices, named.Parts) {
		if it.Blob == nil || r.blobs[*it.Blob] {
			continue
		}
		if len(r.blobs) == 10_000 {
			clear(r.blobs)
		}
		r.blobs[*it.Blob] = true
		if err := r.blob(*it.Blob); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) blob(expected blob) error {
	digest, size := sha256.New(), int64(0)
	for last := false; !last; {
		l, err := r.next()
		if err != nil || l.Chunk == nil {
			return errors.New("a chunk of a blob is missing")
		}
		digest.Write(l.Chunk.Data)
		size, last = size+int64(len(l.Chunk.Data)), l.Chunk.Last
	}
	if (blob{hex.EncodeToString(digest.Sum(nil)), size}) != expected {
		return errors.New("the blob is not the one that its event refers to")
	}
	return nil
}
