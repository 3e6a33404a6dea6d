/* A server's use of the archive: it copies its own recordings and audit log there, and reads back
 * everybody's recordings. All requests are made on threads of their own.
 *
 * A server with no archive has NULL for one, which these functions take unless they say otherwise.
 */
#pragma once

#include "gateway/audit/archive/copier.h"
#include "gateway/audit/archive/download.h"
#include "gateway/audit/archive/follower.h"
#include "gateway/audit/recording/recorder.h"

/* Sets server->archive, if the settings name one. Needs the recordings, and an audit log that has
 * not been written to yet. It does not wait for the archive. */
MUST_USE int archive_open(struct server *server, struct error *err);
/* After the audit log, the search and the recordings, and before the view. Not for NULL. */
void archive_close(struct archive *archive, callback_fn *done, void *ctx);

void archive_note_written(struct archive *archive, const char *recording_name);
struct copier_status archive_status(const struct archive *archive);

/* The archived sessions, under the keys that the view would have for them; or NULL. None is live.
 * They stay valid until the caller returns to the loop. */
const struct tree *archive_sessions(const struct archive *archive);
/* Callers pick IDs, and a new session must not hide an archived one. */
bool archive_has_session(const struct archive *archive, const char *id);
/* The record of a recording's session, from the store or else the archive; or NULL. */
const struct session_info *session_of_recording(const struct server *server, const char *name);
/* Whether the archive has all that this server wrote of the recording. */
bool archive_has_part(const struct archive *archive, const char *recording_name,
                      const char *server_name);
/* Why archive_sessions may lack some, or NULL. */
const char *archive_shortfall(const struct archive *archive);
/* The one observer is told of each recording that has come, grown or gone. */
void archive_observe(struct archive *archive, void (*on_changed)(void *ctx, const char *name),
                     void *ctx);

/* Like recordings_read. Not for NULL. */
struct archive_read *archive_read(struct archive *archive, const char *account,
                                  const char *recording_name, int64_t from, excerpt_fn *done,
                                  void *ctx);
/* Only before `done` is called. Takes NULL. */
void archive_read_cancel(struct archive_read *read);

/* For other threads. */
struct holding archive_holding(struct archive *archive, const char *recording_name);
/* NULL while it does not answer. */
const struct bucket *archive_bucket(const struct archive *archive);
