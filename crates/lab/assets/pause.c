/* Holds a pod's namespaces open, and ends when asked to. */
#include <signal.h>
#include <unistd.h>

static void leave(int number) {
    (void)number;
    _exit(0);
}

int main(void) {
    signal(SIGINT, leave);
    signal(SIGTERM, leave);
    signal(SIGCHLD, SIG_IGN);
    for (;;) pause();
}
