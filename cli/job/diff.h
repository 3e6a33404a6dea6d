/* Printing the difference between two versions of a job. */
#pragma once

#include <jansson.h>

void print_job_diff(const json_t *diff);
