#include "../common/model.h"

enum { SIZE = 2560 };

VULNERABLE void mrb_vm_exec(char *object) {
    stray_read(object, SIZE);
}

REPLAY {
    replay_use_after_free(SIZE, mrb_vm_exec);
}
