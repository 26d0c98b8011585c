// The least that any plugin pays: a static program that starts and ends.
int main(void) { return 0; }
