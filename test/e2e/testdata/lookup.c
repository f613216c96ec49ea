// Prints a name's addresses, one on each line, or "not found". Built against glibc and musl.
#include <netdb.h>
#include <stdio.h>

int main(int argc, char **argv) {
	if (argc != 2) {
		fputs("usage: lookup NAME\n", stderr);
		return 2;
	}
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
	int err = getaddrinfo(argv[1], NULL, &hints, &found);
	if (err == EAI_NONAME) {
		puts("not found");
		return 0;
	}
	for (struct addrinfo *a = err ? NULL : found; a && !err; a = a->ai_next) {
		char text[NI_MAXHOST];
		err = getnameinfo(a->ai_addr, a->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST);
		if (!err)
			puts(text);
	}
	if (err)
		fprintf(stderr, "%s: %s\n", argv[1], gai_strerror(err));
	return err != 0;
}
