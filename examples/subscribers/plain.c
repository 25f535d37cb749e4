/* Read an 8-bit output with libzmq.
 *
 *   cc plain.c -o plain -lzmq
 *   ./plain ipc:///run/vidmill/front.sock mask 10
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

static void check(int result, const char *what) {
    if (result < 0) {
        fprintf(stderr, "%s: %s\n", what, zmq_strerror(zmq_errno()));
        exit(1);
    }
}

/* Receives a part as a string, cut to fit. */
static void receive_text(void *socket, char *text, size_t size) {
    int length = zmq_recv(socket, text, size - 1, 0);
    check(length, "receive");
    text[(size_t)length < size ? (size_t)length : size - 1] = '\0';
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fprintf(stderr, "usage: %s ENDPOINT OUTPUT FRAMES\n", argv[0]);
        return 2;
    }
    void *context = zmq_ctx_new();
    void *socket = zmq_socket(context, ZMQ_SUB);
    int queue = 2; /* the default would queue 1,000 frames behind a slow reader */
    check(zmq_setsockopt(socket, ZMQ_RCVHWM, &queue, sizeof queue), "queue");
    check(zmq_connect(socket, argv[1]), argv[1]);
    check(zmq_setsockopt(socket, ZMQ_SUBSCRIBE, argv[2], strlen(argv[2])), "subscribe");

    for (int left = atoi(argv[3]); left > 0;) {
        static char name[512], header[65536];
        zmq_msg_t pixels;
        zmq_msg_init(&pixels);
        receive_text(socket, name, sizeof name);
        receive_text(socket, header, sizeof header);
        check(zmq_msg_recv(&pixels, socket, 0), "receive");

        const char *seq = strstr(header, "\"seq\":"); /* use a JSON library for the other keys */
        if (seq && strcmp(name, argv[2]) == 0) {      /* topics match by prefix */
            const unsigned char *bytes = zmq_msg_data(&pixels);
            size_t size = zmq_msg_size(&pixels);
            unsigned long long sum = 0;
            for (size_t i = 0; i < size; i++) sum += bytes[i];
            printf("seq %lld: %zu bytes, sum %llu\n", atoll(seq + strlen("\"seq\":")), size, sum);
            left--;
        }
        zmq_msg_close(&pixels);
    }
    zmq_close(socket);
    zmq_ctx_term(context);
    return 0;
}
