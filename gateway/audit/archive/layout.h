/* The names and contents of the archive's objects, which docs/archive.md describes. No I/O. */
#pragma once

#include "gateway/audit/recording/segment.h"
#include "model/exec/session.h"

#define RECORDINGS_FOLDER "recordings/"
#define CHANGES_FOLDER "changes/"
#define MAX_RECORD_BYTES (128 * KIB)
#define MAX_OBJECTS_OF_RECORDING 100000
/* A piece starts at a multiple of this, so a file that grew slowly is still read in few. */
#define PIECE_STEP_BYTES (32 * (int64_t)KIB)
#define WRITER_TAG_DIGITS 16

/* Every text that these return is to be freed. */

/* "<start time>.<session ID>", which sorts by age. */
char *folder_of_recording(const char *recording_name);
/* NULL if it is not the folder of one. */
char *recording_of_folder(const char *folder);

/* A range of the bytes of a recording's file. */
struct piece {
    struct segment_name file;
    int64_t start, end;
};

char *piece_name_format(struct piece piece);
MUST_USE bool piece_name_parse(const char *name, struct piece *piece);

/* A later stage's record replaces an earlier one's. Each writer stores its own, and those past
 * STAGE_LIVE only after all of its part. */
enum record_stage {
    STAGE_NONE,
    STAGE_LIVE,
    STAGE_LOST,
    STAGE_ENDED,
};

enum record_stage record_stage_of(const struct session_info *info);
/* In the recording's folder on disk. Not to be freed. */
const char *record_file_name(enum record_stage stage);
/* Stands for a server's name, which may have any characters. */
char *writer_tag(const char *server_name);
/* The name starts with the tag. */
char *record_name_format(const char *tag, enum record_stage stage);
enum record_stage record_name_parse(const char *name);

char *archived_record_encode(const struct session_info *info);
/* Fails unless it is the record of that recording. A live session comes back as lost. */
MUST_USE struct session_info *archived_record_decode(struct span text, const char *recording_name,
                                                     struct error *err);
