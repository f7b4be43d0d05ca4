/*
 * Linked into the static build only. glibc would give each thread that touches files an arena of its own, and each
 * arena keeps as much memory as it ever held. Those threads allocate seldom, so they can share the main one.
 */
#include <malloc.h>

__attribute__((constructor)) static void use_one_arena(void)
{
    mallopt(M_ARENA_MAX, 1);
}
