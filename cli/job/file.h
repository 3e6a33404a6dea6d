/* The job file that a command is given. */
#pragma once

#include "cli/core/command.h"
#include "cli/core/request.h"

#define JOB_FILE_FLAGS                                                                             \
    {"var", FLAG_LIST, "NAME=VALUE", "Set a variable of the file. May be repeated."}, {            \
        "var-file", FLAG_LIST, "FILE",                                                             \
            "Set variables from a file of HCL or JSON. May be repeated."                           \
    }

/* Reads the first argument into Nomad's JSON, and prints its warnings. */
MUST_USE json_t *job_file_read(const struct invocation *invocation, struct error *err);
/* A shallow copy of `api`, in the namespace and region that the job names. */
struct api job_file_destination(const struct api *api, const json_t *job);
const char *job_file_id(const json_t *job);
/* Prints the "Warnings" of the server's answer to it. */
void job_file_print_warnings(const json_t *response);
