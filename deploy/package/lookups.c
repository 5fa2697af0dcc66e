/* A static glibc loads the host's modules for nsswitch.conf, and can crash in them. So it keeps to those built in. */
#include <nss.h>

__attribute__((constructor)) static void use_built_in_lookups(void) {
  __nss_configure_lookup("hosts", "files dns");
  __nss_configure_lookup("passwd", "files");
}
