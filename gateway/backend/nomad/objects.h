/* Changes objects from Nomad's RPC replies, in place, into what its HTTP API shows. */
#pragma once

#include <jansson.h>

void nomad_translate_alloc(json_t *alloc);
void nomad_translate_job(json_t *job);
void nomad_translate_namespace(json_t *namespace);
void nomad_translate_node(json_t *node);
void nomad_translate_token(json_t *token);
/* Replaces bytes that are not UTF-8, in every string below `value`. */
void nomad_repair_text(json_t *value);
