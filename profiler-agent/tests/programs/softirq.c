// Keeps the second CPU busy with network work, and nothing else. This process stays on the first,
// and the test has the kernel steer loopback packets to the second.
//
// build: $CC $SRC -o softirq
#include "burn.h"
#include <arpa/inet.h>
#include <sched.h>

int main(void) {
  cpu_set_t first = {0};
  CPU_SET(0, &first);
  sched_setaffinity(0, sizeof first, &first);
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  socklen_t length = sizeof address;
  int sink = socket(AF_INET, SOCK_DGRAM, 0), source = socket(AF_INET, SOCK_DGRAM, 0);
  if (bind(sink, (struct sockaddr *)&address, length)) return 1;
  getsockname(sink, (struct sockaddr *)&address, &length);
  if (connect(source, (struct sockaddr *)&address, length)) return 1;
  READY;
  FOR_MILLIS(60000) for (int n = 0; n < 100; n++) send(source, "x", 1, 0);
  return 0;
}
