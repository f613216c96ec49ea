// Looks up each name on standard input, in a thread of its own. For each it prints a line,
// with the name and then its addresses, "denied" or "failed".
#include <netdb.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static void *lookup(void *name) {
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
	int err = getaddrinfo(name, NULL, &hints, &found);
	flockfile(stdout);
	fputs(name, stdout);
	if (err)
		fputs(err == EAI_NONAME ? " denied" : " failed", stdout);
	for (struct addrinfo *a = found; !err && a; a = a->ai_next) {
		char text[64];
		if (!getnameinfo(a->ai_addr, a->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST))
			printf(" %s", text);
	}
	putchar('\n');
	fflush(stdout);
	funlockfile(stdout);
	return NULL;
}

int main(void) {
	char name[256];
	pthread_t thread;
	while (scanf("%255s", name) == 1)
		if (pthread_create(&thread, NULL, lookup, strdup(name)))
			return 1;
	return 0;
}
