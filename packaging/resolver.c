/* A static glibc still loads the host's libnss_*.so for what /etc/nsswitch.conf names, and crashes on those of
 * another glibc version. So the static binary keeps to the two sources that are built in. */

#include <nss.h>

__attribute__((constructor)) static void use_built_in_name_sources(void) {
  __nss_configure_lookup("hosts", "files dns");
}
