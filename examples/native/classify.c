/* Classifies each argument after the model's file.
 *
 *     cc -O2 -I EXPORT classify.c EXPORT/decoct.c -o classify
 *     ./classify EXPORT/model.decoct "a quiet triumph"
 */
#include <stdio.h>
#include <string.h>

#include "decoct.h"

int main(int count, char **arguments) {
    decoct_model *model = NULL;
    decoct_session *session = NULL;
    decoct_status status = count > 1 ? decoct_open(arguments[1], &model) : DECOCT_UNREADABLE;
    if (!status) status = decoct_session_new(model, &session);
    for (int i = 2; i < count && !status; i++) {
        decoct_answer answer;
        status = decoct_predict(session, arguments[i], strlen(arguments[i]), &answer);
        if (!status) printf("%s\t%.6f\t%s\n", answer.label ? answer.label : "", answer.score, answer.trusted ? "trusted" : "");
    }
    if (status) fprintf(stderr, "%s\n", decoct_error(status));
    decoct_session_free(session);
    decoct_free(model);
    return status != DECOCT_OK;
}
