#include "cli/terminal/screen.h"

#include "base/text.h"

#define CANCEL "\030"

static enum reach apply(const struct screen *screen, struct modes *modes, enum sequence_kind kind,
                        const struct csi *csi) {
    const struct sequence_reader *reader = &screen->reader;
    return kind == SEQUENCE_CONTROL  ? modes_apply_control(modes, *reader->character)
           : kind == SEQUENCE_ESCAPE ? modes_apply_escape(modes, reader->text)
           : kind == SEQUENCE_OSC    ? modes_apply_osc(modes, reader->text)
                                     : modes_apply_csi(modes, csi, screen->rows);
}

static bool admit(struct screen *screen, enum sequence_kind kind, const struct csi *csi,
                  enum reach reach) {
    if (apply(screen, &screen->wanted, kind, csi) > reach)
        return false;
    apply(screen, &screen->shown, kind, csi);
    return true;
}

/* From here on, `out` is NULL if the terminal gets the bytes as they came. */
static void take_csi(struct screen *screen, enum reach reach, struct buf *out) {
    struct csi csi;
    if (!csi_parse(screen->reader.text, &csi))
        return;
    if (!csi_sets_modes(&csi)) {
        if (admit(screen, SEQUENCE_CSI, &csi, reach) && out)
            buf_printf(out, CSI "%s", screen->reader.text);
        return;
    }
    int is_private = *csi.name == '?';
    for (size_t i = 0; i < csi.count; i++) {
        csi.numbers[0] = csi.numbers[i];
        if (admit(screen, SEQUENCE_CSI, &csi, reach) && out)
            buf_printf(out, CSI "%.*s%d%s", is_private, csi.name, csi.numbers[0],
                       csi.name + is_private);
    }
}

static void stand_in_for_reset(struct screen *screen, struct buf *out) {
    struct mode_changes changes = {0};
    screen_undo(screen, &changes);
    buf_printf(out, "%.*s" CSI "H" CSI "2J", (int)changes.len, changes.text);
}

static void take(struct screen *screen, enum sequence_kind kind, enum reach reach,
                 struct buf *out) {
    const struct sequence_reader *reader = &screen->reader;
    if (kind == SEQUENCE_CSI) {
        take_csi(screen, reach, out);
        return;
    }
    bool is_admitted = kind == SEQUENCE_CHARACTER || (kind && admit(screen, kind, NULL, reach));
    if (!out)
        return;
    if (is_admitted && kind == SEQUENCE_ESCAPE)
        buf_printf(out, ESC "%s", reader->text);
    else if (is_admitted)
        buf_append(out, span_of(reader->character, reader->character_len));
    else if (kind == SEQUENCE_ESCAPE && text_equal(reader->text, "c") && reach >= REACH_DISPLAY)
        stand_in_for_reset(screen, out);
}

void screen_show(struct screen *screen, struct span output, enum reach reach, struct buf *out) {
    struct sequence_reader *reader = &screen->reader;
    if (reach < REACH_ANYTHING && screen->is_mid_sequence) {
        buf_append(out, span_of_text(CANCEL));
        screen->is_mid_sequence = false;
    }
    /* A sequence whose start was held back is judged whole. */
    while (output.len && (reach < REACH_ANYTHING ||
                          (sequence_is_unfinished(reader) && !screen->is_mid_sequence))) {
        struct span next = span_of(output.data, 1);
        take(screen, sequence_read(reader, &next), MIN(reach, REACH_KEYBOARD), out);
        span_take(&output, 1 - next.len);
    }
    if (!output.len)
        return;
    buf_append(out, output);
    while (output.len)
        take(screen, sequence_read(reader, &output), reach, NULL);
    screen->is_mid_sequence = sequence_is_unfinished(reader);
}

static void cancel_sequence(struct screen *screen, struct mode_changes *changes) {
    if (screen->is_mid_sequence && screen->reader.state != READING_TEXT)
        changes->text[changes->len++] = *CANCEL;
    screen->is_mid_sequence = false;
}

void screen_undo(struct screen *screen, struct mode_changes *changes) {
    cancel_sequence(screen, changes);
    modes_change(&screen->shown, &(struct modes){0}, REACH_ANYTHING, changes);
}

void screen_redo(struct screen *screen, enum reach reach, struct mode_changes *changes) {
    cancel_sequence(screen, changes);
    modes_change(&screen->shown, &screen->wanted, reach, changes);
}
