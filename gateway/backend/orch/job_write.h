/* The handlers that change a job. Each leaves a pending evaluation for the scheduler. */
#pragma once

#include "gateway/core/endpoint.h"

/* Needs submit-job in the namespace that the job itself names. */
json_t *job_register(struct call *call, struct txn *txn, struct error *err);
json_t *job_deregister(struct call *call, struct txn *txn, struct error *err);
void job_written(struct call *call, json_t *result, int64_t revision);
