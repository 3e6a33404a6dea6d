#include "model/job/artifact.h"

static const struct field artifact_fields[] = {
    FIELD(artifact, source, "GetterSource", FIELD_STRING),
};
const struct record_type artifact_type = RECORD_TYPE(artifact, artifact_fields);

const struct job_field artifact_schema[] = {
    ROW_VALUE("source", "GetterSource", HCL_STRING),
    {0},
};

int artifacts_validate(const struct task *task, struct error *err) {
    return task->artifacts.count ? error_set(err, ERR_INVALID, JOB_REFUSED_FORMAT, "artifact") : 0;
}
