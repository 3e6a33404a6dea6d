/* "Did you mean ...?" */
#pragma once

/* The entry of `names`, which ends with NULL, that is most like `typed`; NULL if none is close. */
const char *nearest_name(const char *typed, const char *const *names);
/* `; did you mean "NAME"?`, or "" if no name is close. To free. */
char *suggestion_for(const char *typed, const char *const *names);
