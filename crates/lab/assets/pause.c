/* Holds a pod's namespaces open, and ends when asked to. */
#include <signal.h>
#include <unistd.h>

static void leave(int number) {
    (void)number;
    _exit(0);
}

int main(int count, char **arguments) {
    (void)arguments;
    /* kubeadm runs it with -v, to see that a pod can end. */
    if (count > 1) return 0;
    signal(SIGINT, leave);
    signal(SIGTERM, leave);
    signal(SIGCHLD, SIG_IGN);
    for (;;) pause();
}
