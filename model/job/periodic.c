#include "model/job/periodic.h"

static const struct field periodic_fields[] = {
    FIELD(periodic, cron, "Spec", FIELD_STRING),
};
const struct record_type periodic_type = RECORD_TYPE(periodic, periodic_fields);

const struct job_field periodic_schema[] = {
    ROW_VALUE("cron", "Spec", HCL_STRING),
    {0},
};

int periodic_validate(const struct job *job, struct error *err) {
    return job->periodic ? error_set(err, ERR_INVALID, JOB_REFUSED_FORMAT, "periodic") : 0;
}
