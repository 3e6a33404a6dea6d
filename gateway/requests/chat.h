/* A step of an access request as a line for Slack or Mattermost. */
#pragma once

#include "model/access_request.h"

/* To free. Nothing that a user wrote becomes a mention, a link or markup there. */
char *chat_line(const struct access_request *request, const struct access_step *step);
