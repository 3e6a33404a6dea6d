#include "model/exec/words.h"

#include <ctype.h>

#include "base/buf.h"
#include "base/text.h"

#define BLANKS " \t"
#define OPERATORS "|&;<>()"
#define ESCAPED_IN_DOUBLE_QUOTES "$`\"\\\n"

static bool is_in(const char *set, char c) {
    return c && strchr(set, c);
}

/* A dollar sign that starts nothing, as in `grep end$`, is itself. */
static bool starts_substitution(const char *at, bool is_quoted) {
    if (*at != '$')
        return *at == '`';
    const char *next = at + 1;
    while (text_after(next, "\\\n"))
        next += 2;
    return isalnum((unsigned char)*next) || is_in("_{([@*#?-$!", *next) ||
           (!is_quoted && is_in("'\"", *next));
}

/* Outside single quotes. Moves `*at` past one character, or a backslash and what it escapes. */
static int read_character(const char **at, bool is_quoted, struct buf *word, struct error *err) {
    const char *c = *at;
    if (starts_substitution(c, is_quoted))
        return error_set(err, ERR_INVALID, "the command has a substitution with %c", *c);
    if (!is_quoted && is_in(OPERATORS, *c))
        return error_set(err, ERR_INVALID, "the command has an unquoted %c", *c);
    if (!is_quoted && *c == '\\' && !c[1])
        return error_set(err, ERR_INVALID, "the command ends with a backslash");
    bool is_escape = *c == '\\' && (!is_quoted || is_in(ESCAPED_IN_DOUBLE_QUOTES, c[1]));
    c += is_escape;
    if (!is_escape || *c != '\n')
        buf_append(word, span_of(c, 1));
    *at = c + 1;
    return 0;
}

static int read_quoted(const char **at, struct buf *word, struct error *err) {
    char quote = *(*at)++;
    while (**at != quote) {
        if (!**at)
            return error_set(err, ERR_INVALID, "the command has a %c that is not closed", quote);
        if (quote == '\'')
            buf_append(word, span_of((*at)++, 1));
        else if (read_character(at, true, word, err) < 0)
            return -1;
    }
    (*at)++;
    return 0;
}

static int read_word(const char **at, struct strings *words, struct error *err) {
    AUTO_BUF struct buf word = {0};
    if (**at == '#')
        return error_set(err, ERR_INVALID, "the command has an unquoted #");
    while (**at && !is_in(BLANKS "\n", **at))
        if ((is_in("'\"", **at) ? read_quoted(at, &word, err)
                                : read_character(at, false, &word, err)) < 0)
            return -1;
    strings_add(words, buf_text(&word));
    return 0;
}

int words_split(const char *line, struct strings *words, struct error *err) {
    bool has_line_ended = false;
    for (const char *at = line; *at;) {
        if (text_after(at, "\\\n"))
            at += 2;
        else if (is_in(BLANKS "\n", *at))
            has_line_ended |= *at++ == '\n' && words->count;
        else if (has_line_ended)
            return error_set(err, ERR_INVALID, "the command has more than one line");
        else if (read_word(&at, words, err) < 0)
            return -1;
    }
    return 0;
}
