/* Lets a key such as Ctrl-C overtake a terminal's input that the command does not read.
 *
 * Only the home knows which keys are signals. So whoever holds input back sends the bytes that may
 * be such keys ahead, and later all of the input as usual. What a key discards still travels to the
 * home, so offsets, acknowledgements and recordings need not know of it. */
#pragma once

#include "home/frame_stream.h"

/* For a frame of a terminal's input that has to wait. */
void typeahead_preview(struct frame_stream *stream, const struct frame *held);

/* What a home knows of one caller's input. Starts zeroed. */
struct typeahead {
    uint64_t judged_end;    /* each byte is judged at most once, when it is first heard of */
    uint64_t quoted_offset; /* of the byte after a Ctrl-V; 0 if there was none */
    uint64_t discarded_end;
    uint64_t pressed_end; /* before it, `pressed_keys` have had their effect */
    uint8_t pressed_keys[256 / 8];
};

/* Presses the signal keys in a data or preview frame. Returns whether one of them made the terminal
 * discard its input. */
bool typeahead_judge(struct typeahead *typeahead, struct source *source, const struct frame *frame);
/* Another caller's key has discarded all that was typed so far. */
void typeahead_discard(struct typeahead *typeahead);
/* Shortens a data frame to bytes that share one fate. Returns whether that is to be dropped. */
bool typeahead_cut(struct typeahead *typeahead, struct frame *frame);
