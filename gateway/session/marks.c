#include "gateway/session/marks.h"

#include "gateway/audit/recording/cast.h"

/* So many marks at once, and then one for each MARK_COST_MS. */
#define MARK_BURST 200
#define MARK_COST_MS 500
#define MAX_WAITING 256
#define MAX_NAME_BYTES 200
#define MAX_LOADED_BYTES ((MAX_WAITING + 2) * sizeof(struct mark) + KIB)

struct waiting_mark {
    struct mark mark;
    struct mark_moment made;
};

void marks_deinit(struct marks *marks) {
    VEC_EACH (struct waiting_mark, each, &marks->waiting)
        free(each);
    vec_clear(&marks->waiting);
    free(TAKE(marks->typist));
}

/* The mode comes last and is never cut, so no name can pass for another mode's. */
static char *describe(const struct participant *who) {
    AUTO_FREE char *printable = text_printable(who->name);
    AUTO_FREE char *name = text_cut(printable, MAX_NAME_BYTES);
    return xasprintf("%s (%s)", name, attach_mode_name(who->mode));
}

void marks_assume_typist(struct marks *marks, const struct participant *who) {
    free(marks->typist);
    marks->typist = who ? describe(who) : NULL;
}

static void push(struct marks *marks, const char *what, const char *whom, struct mark_moment now) {
    struct waiting_mark *waiting = NEW(struct waiting_mark);
    AUTO_FREE char *label = xasprintf("%s%s", what, whom);
    text_copy(waiting->mark.label, sizeof(waiting->mark.label), label);
    waiting->made = now;
    vec_push(&marks->waiting, waiting);
}

/* Past the bounds, one mark says that others are left out, and no typist is known any more. */
static bool add(struct marks *marks, const char *what, const struct participant *who,
                struct mark_moment now) {
    uint64_t paid_until_ms = MAX(marks->paid_until_ms, now.time_ms) + MARK_COST_MS;
    if (paid_until_ms - now.time_ms > (uint64_t)MARK_BURST * MARK_COST_MS ||
        marks->waiting.count >= MAX_WAITING) {
        if (!marks->is_skipping)
            push(marks, CAST_UNMARKED, "too many changes at once to mark who joined, left or typed",
                 now);
        marks->is_skipping = true;
        marks_assume_typist(marks, NULL);
        return false;
    }
    marks->paid_until_ms = paid_until_ms;
    marks->is_skipping = false;
    AUTO_FREE char *whom = describe(who);
    push(marks, what, whom, now);
    return true;
}

void marks_note_joined(struct marks *marks, const struct participant *who, struct mark_moment now) {
    add(marks, CAST_JOINED, who, now);
}

void marks_note_left(struct marks *marks, const struct participant *who, struct mark_moment now) {
    add(marks, CAST_LEFT, who, now);
}

void marks_note_typing(struct marks *marks, const struct participant *who, struct mark_moment now) {
    AUTO_FREE char *whom = describe(who);
    if (!(marks->typist && text_equal(marks->typist, whom)) && add(marks, CAST_TYPING, who, now))
        marks_assume_typist(marks, who);
}

void marks_load(struct marks *marks, struct mark_moment now, struct frame *entry,
                struct buf *storage) {
    if (entry->data.len > FRAME_MAX_BYTES - MAX_LOADED_BYTES)
        return;
    while (marks->waiting.count) {
        struct waiting_mark *first = marks->waiting.items[0];
        if (first->made.entry > now.entry)
            break;
        first->mark.lead_ms = (uint32_t)MIN(now.time_ms - first->made.time_ms, UINT32_MAX);
        segment_put_mark(storage, &first->mark);
        vec_remove(&marks->waiting, first);
        free(first);
    }
    if (!storage->len)
        return;
    segment_put_mark(storage, NULL);
    buf_append(storage, entry->data);
    entry->data = buf_span(storage);
    entry->entry_kind |= ENTRY_MARKED;
}
