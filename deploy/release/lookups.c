/* Linked into the static binary only. Its glibc has these sources of names built in. For any other in the machine's
 * nsswitch.conf it would load that machine's libraries, and crash if their glibc is of another version. */
#include <nss.h>

__attribute__((constructor)) static void use_built_in_sources(void) {
    __nss_configure_lookup("hosts", "files dns");
    __nss_configure_lookup("passwd", "files");
}
