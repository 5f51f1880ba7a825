/* connect 4|6 NAME PORT: resolves a name with the C library that this is linked to, and connects at once.
 * It prints "open" only if the first SYN got through, since it does not wait for a second. */
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  struct addrinfo *found, *each, wanted = {.ai_socktype = SOCK_STREAM};
  int error = getaddrinfo(argv[2], argv[3], &wanted, &found);
  if (error) return puts(gai_strerror(error)), 1;
  for (each = found; each && each->ai_family != (*argv[1] == '4' ? AF_INET : AF_INET6);) each = each->ai_next;
  if (!each) return puts("no address in that family"), 1;

  struct timeval patience = {.tv_usec = 900000};
  int stream = socket(each->ai_family, SOCK_STREAM, 0);
  setsockopt(stream, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  error = connect(stream, each->ai_addr, each->ai_addrlen) ? errno : 0;
  puts(!error ? "open" : error == EINPROGRESS ? "dropped" : strerror(error));
  return 0;
}
