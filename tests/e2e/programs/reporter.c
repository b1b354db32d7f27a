// Prints the environment variable that its argument names, and exits with 7.

#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    const char *value = count == 2 ? getenv(arguments[1]) : NULL;
    if (value == NULL) return 1;
    puts(value);
    return 7;
}
