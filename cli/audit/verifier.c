#include "cli/audit/verifier.h"

#include <stdarg.h>

#include "base/record.h"
#include "base/text.h"
#include "cli/core/output.h"
#include "model/audit_link.h"

#define MAX_PRINTED 100 /* of each kind */
/* How far back a server may go after a crash: more lines than its queue holds. */
#define MAX_REMEMBERED_LINES 65536

struct chain {
    char *server, *first_time, *last_time;
    int64_t first_seq;
    bool is_pinned;
    struct audit_link last;
    struct buf hashes; /* struct sha256_hex of consecutive lines, up to `last` */
};

struct log_writer {
    const struct chain *chain; /* its latest; NULL before its first chained line */
    size_t unchained_lines;    /* before that */
};

static const char *const finding_names[] = {"note", "break", "damage"};

PRINTF(3)
static void report(struct verifier *verifier, enum finding finding, const char *format, ...) {
    verifier->worst = MAX(verifier->worst, finding);
    if (verifier->printed[finding]++ >= MAX_PRINTED)
        return;
    char text[KIB];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (verifier->file)
        print_line("%s:%zu: %s: %s", verifier->file, verifier->line_number, finding_names[finding],
                   text);
    else
        print_line("%s: %s", finding_names[finding], text);
}

static struct log_writer *writer_of(struct verifier *verifier, const json_t *fields) {
    const char *name = json_text_at(fields, "Server");
    if (!tree_get(&verifier->servers, name))
        tree_put(&verifier->servers, name, NEW(struct log_writer));
    return tree_get(&verifier->servers, name);
}

/* Only the start of a line counts as torn, so nothing that a reader of JSON takes for an event
 * passes as one. A power failure may leave zeros in place of what was not synced. */
static bool is_torn(struct span line) {
    while (line.len && !line.data[line.len - 1])
        line.len--;
    if (memcmp(line.data, AUDIT_LINE_OPENING, MIN(line.len, strlen(AUDIT_LINE_OPENING))) != 0)
        return false;
    bool is_in_text = false;
    for (size_t i = 0; i < line.len; i++) {
        if (line.data[i] == '}' && !is_in_text)
            return false;
        is_in_text ^= line.data[i] == '"';
        i += is_in_text && line.data[i] == '\\';
    }
    return true;
}

static void take_unchained(struct verifier *verifier, struct span line, const json_t *fields) {
    if (!json_is_object(fields)) {
        if (is_torn(line))
            report(verifier, FINDING_NOTE, "half a line, as a crash leaves it");
        else
            report(verifier, FINDING_DAMAGE, "this is no line of an audit log");
        return;
    }
    struct log_writer *writer = writer_of(verifier, fields);
    if (writer->chain)
        report(verifier, FINDING_DAMAGE,
               "this line has no hash: it was added or changed, or an earlier release wrote it");
    else
        writer->unchained_lines++;
}

static size_t remembered_lines(const struct chain *chain) {
    return chain->hashes.len / sizeof(struct sha256_hex);
}

static void advance(struct chain *chain, const struct audit_link *link) {
    if (link->seq != chain->last.seq + 1)
        buf_clear(&chain->hashes);
    if (!chain->hashes.len)
        buf_append(&chain->hashes, span_of(&link->prev, sizeof(link->prev)));
    if (remembered_lines(chain) > MAX_REMEMBERED_LINES)
        buf_consume(&chain->hashes, sizeof(link->hash));
    buf_append(&chain->hashes, span_of(&link->hash, sizeof(link->hash)));
    chain->last = *link;
}

/* NULL if that line is not remembered. */
static const char *hash_at(const struct chain *chain, int64_t seq) {
    size_t back = (size_t)(chain->last.seq - seq), count = remembered_lines(chain);
    if (back >= count)
        return NULL;
    return (const char *)buf_span(&chain->hashes).data +
           (count - 1 - back) * sizeof(struct sha256_hex);
}

static bool has_hash_at(const struct chain *chain, int64_t seq, const struct sha256_hex *hash) {
    const char *known = hash_at(chain, seq);
    return known && text_equal(known, hash->text);
}

static struct chain *begin_chain(struct verifier *verifier, const struct audit_link *link,
                                 const json_t *fields) {
    struct chain *chain = NEW(struct chain);
    *chain = (struct chain){xstrdup(json_text_at(fields, "Server")),
                            xstrdup(json_text_at(fields, "Time")), .first_seq = link->seq};
    tree_put(&verifier->chains, link->chain, chain);
    const struct log_writer *writer = writer_of(verifier, fields);
    if (writer->chain)
        report(verifier, FINDING_BREAK,
               "%s begins a new chain, as after losing its data_dir. Nothing shows how many lines "
               "came after Seq %jd of the one before",
               chain->server, (intmax_t)writer->chain->last.seq);
    else if (writer->unchained_lines && link->seq > 1)
        report(verifier, FINDING_DAMAGE,
               "Seq 1 to %jd of %s are missing, or have lost their hashes", (intmax_t)link->seq - 1,
               chain->server);
    else if (writer->unchained_lines)
        report(
            verifier, FINDING_NOTE,
            "the chain of %s begins here. Its %zu earlier lines have no hash, and are not checked",
            chain->server, writer->unchained_lines);
    return chain;
}

static void judge_gap(struct verifier *verifier, const struct chain *chain,
                      const struct audit_link *link, const char *after) {
    intmax_t first = chain->last.seq + 1, last = link->seq - 1;
    if (text_equal(after, AUDIT_AFTER_TRUNCATION))
        report(verifier, FINDING_BREAK,
               "Seq %jd to %jd of %s are missing. Its file was emptied then, as by copytruncate, "
               "which loses what is written after the copy",
               first, last, chain->server);
    else
        report(verifier, FINDING_DAMAGE, "Seq %jd to %jd of %s are missing before this line", first,
               last, chain->server);
}

/* Returns whether the chain goes on from this line. */
static bool judge_place(struct verifier *verifier, const struct chain *chain,
                        const struct audit_link *link, const char *after) {
    bool follows = has_hash_at(chain, link->seq - 1, &link->prev);
    bool is_after_crash = text_equal(after, AUDIT_AFTER_CRASH);
    if (link->seq > chain->last.seq + 1) {
        judge_gap(verifier, chain, link, after);
    } else if (link->seq == chain->last.seq + 1) {
        if (!follows)
            report(verifier, FINDING_DAMAGE,
                   "Seq %jd of %s is not the line that this one was written after",
                   (intmax_t)chain->last.seq, chain->server);
        else if (is_after_crash)
            report(verifier, FINDING_NOTE,
                   "%s went on after a crash. If it wrote more just before, that is not here",
                   chain->server);
    } else if (follows && is_after_crash && !has_hash_at(chain, link->seq, &link->hash)) {
        report(verifier, FINDING_BREAK,
               "after a crash, %s went on from Seq %jd. No later hash covers the Seq %jd to %jd "
               "before this line",
               chain->server, (intmax_t)link->seq - 1, (intmax_t)link->seq,
               (intmax_t)chain->last.seq);
    } else {
        report(verifier, FINDING_DAMAGE,
               "Seq %jd of %s is moved or repeated: it comes after Seq %jd", (intmax_t)link->seq,
               chain->server, (intmax_t)chain->last.seq);
        return false;
    }
    return true;
}

void verifier_take(struct verifier *verifier, const char *file, size_t line_number,
                   struct span line) {
    if (!line.len)
        return;
    verifier->file = file;
    verifier->line_number = line_number;
    json_auto_t *fields = json_loadb((const char *)line.data, line.len, JSON_ALLOW_NUL, NULL);
    struct audit_link link;
    if (!audit_link_read(line, &link)) {
        take_unchained(verifier, line, fields);
        return;
    }
    struct chain *chain = tree_get(&verifier->chains, link.chain);
    if (!audit_link_matches(&link, line)) {
        report(verifier, FINDING_DAMAGE, "this line was changed: it does not have its hash");
        if (chain && link.seq == chain->last.seq + 1) /* so that it is not also called missing */
            advance(chain, &link);
        return;
    }
    bool is_pinned = tree_get(&verifier->pins, link.hash.text);
    tree_remove(&verifier->pins, link.hash.text);
    if (!chain)
        chain = begin_chain(verifier, &link, fields);
    else if (!judge_place(verifier, chain, &link, json_text_at(fields, "After")))
        return;
    chain->is_pinned |= is_pinned;
    writer_of(verifier, fields)->chain = chain;
    text_replace(&chain->last_time, json_text_at(fields, "Time"));
    advance(chain, &link);
}

void verifier_expect(struct verifier *verifier, const char *hash) {
    verifier->has_pins = true;
    tree_put(&verifier->pins, hash, verifier);
}

enum finding verifier_finish(struct verifier *verifier) {
    verifier->file = NULL;
    TREE_EACH (each, &verifier->servers, "") {
        const struct log_writer *writer = each->value;
        if (!writer->chain)
            report(verifier, FINDING_BREAK,
                   "none of the %zu lines of \"%s\" has a hash, so they are not checked",
                   writer->unchained_lines, each->key);
    }
    if (!verifier->servers.count)
        report(verifier, FINDING_BREAK, "there is no line to check");
    TREE_EACH (each, &verifier->pins, "")
        report(
            verifier, FINDING_DAMAGE,
            "no line has the pinned hash %s: the log was cut or rewritten, or a file is left out",
            each->key);
    TREE_EACH (each, &verifier->chains, "") {
        const struct chain *chain = each->value;
        if (verifier->has_pins && !chain->is_pinned)
            report(verifier, FINDING_BREAK,
                   "no line of chain %s of %s is pinned, so anybody could have added it", each->key,
                   chain->server);
    }
    for (enum finding finding = 0; finding <= FINDING_DAMAGE; finding++)
        if (verifier->printed[finding] > MAX_PRINTED)
            print_line("%s: and %zu more", finding_names[finding],
                       verifier->printed[finding] - MAX_PRINTED);
    TREE_EACH (each, &verifier->chains, "") {
        const struct chain *chain = each->value;
        print_line("%s: chain %s, Seq %jd to %jd, from %s to %s%s", chain->server, each->key,
                   (intmax_t)chain->first_seq, (intmax_t)chain->last.seq, chain->first_time,
                   chain->last_time,
                   chain->first_seq > 1 ? "; its earlier lines are not here" : "");
        print_line("  newest hash %s", chain->last.hash.text);
    }
    return verifier->worst;
}

static void chain_free(void *value) {
    struct chain *chain = value;
    free(chain->server);
    free(chain->first_time);
    free(chain->last_time);
    buf_clear(&chain->hashes);
    free(chain);
}

void verifier_deinit(struct verifier *verifier) {
    tree_clear(&verifier->chains, chain_free);
    tree_clear(&verifier->servers, free);
    tree_clear(&verifier->pins, NULL);
}
