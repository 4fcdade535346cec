#include "handover.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

/* The kernel chooses an abstract name of a zero byte and five digits. */
#define NAME_BYTES 6
#define ADDRESS_BYTES (offsetof(struct sockaddr_un, sun_path) + NAME_BYTES)
#define MAX_STRAYS 1024

typedef struct {
    struct msghdr message;
    struct iovec data;
    uint64_t token;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
} parcel;

static void wrap(parcel *self, uint64_t token) {
    *self = (parcel){.token = token, .data = {&self->token, sizeof self->token}};
    self->message = (struct msghdr){.msg_iov = &self->data,
                                    .msg_iovlen = 1,
                                    .msg_control = self->control,
                                    .msg_controllen = CMSG_LEN(sizeof(int))};
}

static int open_socket(void) {
    return socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

int handover_listen(uint64_t *name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    socklen_t length = sizeof address;
    int listener = open_socket();
    if (listener < 0 ||
        bind(listener, (struct sockaddr *)&address, sizeof address.sun_family) != 0 ||
        getsockname(listener, (struct sockaddr *)&address, &length) != 0) {
        syscall(SYS_close, listener);
        return -1;
    }
    *name = 0;
    memcpy(name, address.sun_path, NAME_BYTES);
    return listener;
}

bool handover_send(uint64_t name, uint64_t token, int file) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path, &name, NAME_BYTES);
    address.sun_path[0] = '\0'; /* never a path, whatever the client says */
    parcel sent;
    wrap(&sent, token);
    sent.message.msg_name = &address;
    sent.message.msg_namelen = ADDRESS_BYTES;
    struct cmsghdr *rights = (struct cmsghdr *)sent.control;
    *rights = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &file, sizeof file);
    int sender = open_socket();
    bool delivered = syscall(SYS_sendmsg, sender, &sent.message, 0) >= 0;
    syscall(SYS_close, sender);
    return delivered;
}

int handover_receive(int listener, uint64_t token) {
    for (int strays = 0; strays < MAX_STRAYS; strays++) {
        parcel got;
        wrap(&got, ~token);
        if (syscall(SYS_recvmsg, listener, &got.message, MSG_CMSG_CLOEXEC) < 0) {
            break;
        }
        int file = -1;
        struct cmsghdr *rights = CMSG_FIRSTHDR(&got.message);
        if (rights != NULL && rights->cmsg_type == SCM_RIGHTS) {
            memcpy(&file, CMSG_DATA(rights), sizeof file);
        }
        if (got.token == token) {
            return file;
        }
        syscall(SYS_close, file);
    }
    return -1;
}
