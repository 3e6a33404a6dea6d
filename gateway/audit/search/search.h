/* A server's index of what the recordings on its disk showed, and the work that reads it or renders
 * them. All of that runs on threads of its own, at a low priority. */
#pragma once

#include "base/quota.h"
#include "gateway/audit/search/lookup.h"
#include "gateway/audit/search/rendering.h"
#include "gateway/core/server.h"
#include "model/exec/session.h"

/* Needs the server's recordings. */
struct search *search_open(struct server *server);
/* Cancel all jobs first, and close the recordings afterwards. */
void search_close(struct search *search, callback_fn *done, void *ctx);

/* Charges an account for one search, or one page of a transcript, unless it has its share. */
MUST_USE int search_admit(struct search *search, const char *account, struct charge *charge,
                          struct error *err);
MUST_USE int search_admit_transcript(struct search *search, const char *account,
                                     struct charge *charge, struct error *err);

/* Borrows its arguments, of which one is NULL. */
typedef void search_job_fn(void *ctx, json_t *result, const struct error *err);
/* lookup_run, whose result also gets a `Problem` if the index is not being kept up. */
struct search_job *search_look_up(struct search *search, const struct lookup_request *request,
                                  search_job_fn *done, void *ctx);
/* transcript_page. */
struct search_job *search_transcribe(struct search *search, const char *account,
                                     const struct session_info *info, const char *screen,
                                     struct span events, bool is_last, search_job_fn *done,
                                     void *ctx);
/* Only before `done` is called. Takes NULL. */
void search_job_cancel(struct search_job *job);
