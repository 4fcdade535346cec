/* Producer and consumer: every block is allocated by one thread and freed by another, which never
 * allocates. The queue is bounded, so any growth in memory is the allocator's. THREADS is rounded
 * up to whole pairs. Messages travel in batches, to keep the queue's own cost small. */
#include "workload.h"

enum { BATCH = 512, QUEUE_BATCHES = 32, BATCHES_PER_SCALE = 30 };

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    Block *batches[QUEUE_BATCHES];
    uint64_t pushed, popped;
    uint64_t checksum;
} Queue;

static void push(Queue *queue, Block *batch) {
    pthread_mutex_lock(&queue->lock);
    while (queue->pushed - queue->popped == QUEUE_BATCHES)
        pthread_cond_wait(&queue->changed, &queue->lock);
    queue->batches[queue->pushed++ % QUEUE_BATCHES] = batch;
    pthread_cond_signal(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
}

static Block *pop(Queue *queue) {
    pthread_mutex_lock(&queue->lock);
    while (queue->pushed == queue->popped)
        pthread_cond_wait(&queue->changed, &queue->lock);
    Block *batch = queue->batches[queue->popped++ % QUEUE_BATCHES];
    pthread_cond_signal(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
    return batch;
}

static void *consume(void *argument) {
    Queue *queue = argument;
    uint64_t checksum = 0;
    for (Block *batch = pop(queue); batch; batch = pop(queue)) {
        for (size_t i = 0; i < BATCH; i++)
            checksum += drop_block(&batch[i]);
        free(batch);
    }
    queue->checksum = checksum;
    return NULL;
}

static uint64_t produce(Worker *worker) {
    Queue queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    pthread_t consumer = start_thread(consume, &queue);
    for (uint64_t sent = 0; sent < worker->arguments.scale * BATCHES_PER_SCALE; sent++) {
        Block *batch = allocate(BATCH * sizeof *batch);
        for (size_t i = 0; i < BATCH; i++) {
            size_t size = random_size(&worker->random, 16, 5);
            batch[i] = make_block(size, next_random(&worker->random));
        }
        push(&queue, batch);
    }
    push(&queue, NULL);
    pthread_join(consumer, NULL);
    return queue.checksum;
}

int main(int argc, char **argv) {
    Arguments arguments = parse_arguments(argc, argv);
    arguments.threads = (arguments.threads + 1) / 2;
    return report("pipeline", run_workers(arguments, produce, NULL));
}
