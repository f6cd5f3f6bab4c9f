/* ---- From raw events to readouts, as `neurodeploy stream` gives them ----
 *
 *     static network_stream stream;
 *     network_open(&stream, sensor_width, sensor_height, on_readout, context);
 *     network_event(&stream, t_us, x, y, p);   for each event, in order of time
 */

/* @settings */

/* `t_us` is the end of the bin, and `raw` the first output. For the others, call network_read
 * on the stream's state from in here. Do not feed the stream from in here. */
typedef void network_readout(void *context, int64_t t_us, const int32_t *raw);

typedef struct {
    int64_t t_us;
    uint16_t x, y;
    int32_t on;
} network_raw_event;

typedef struct {
    uint32_t late;     /* events older than the open bin, which were counted in it */
    uint32_t dropped;  /* events that the sensor cannot give, with a wild time, or in a burst */
    uint32_t restarts; /* from rest, after a break of the clock or a silence over ND_MAX_GAP_US */
    uint32_t steps;    /* since the network was last at rest */

    /* The rest is private, but for `state`. */
    network_readout *on_readout;
    void *context;
    uint32_t width, height;
    uint32_t holding;         /* whether `held` waits for the next event to confirm its time */
    network_raw_event held;
    int64_t now_us, open_us;  /* the newest time that is believed, and the start of the open bin */
    uint32_t started, filled; /* whether any event has come, and any into the open bin */
    int32_t raw[NETWORK_OUTPUTS];
    /* In the open bin: the pixels that take no more events, and the groups of 32 that had any. */
    /* @frame */
    network_state state;
} network_stream;

/* Starts from rest. Events are scaled from this sensor size, at most 65536 a side, to the frame. */
void network_open(network_stream *stream, uint32_t width, uint32_t height,
                  network_readout *on_readout, void *context);

/* Takes one event: p is 1 for ON, and 0 or -1 for OFF. First it runs a step for each bin that has
 * ended by `t_us`. After a silence of over ND_MAX_GAP_US, which you may define when you compile
 * network.c, it completes the sample and starts from rest instead. Any arguments are safe. */
void network_event(network_stream *stream, int64_t t_us, int32_t x, int32_t y, int32_t p);

/* Runs the steps whose bins have ended by `t_us`, on the sensor's clock. Call it while the sensor
 * is silent, or the next event has all those steps to catch up on. */
void network_until(network_stream *stream, int64_t t_us);

/* Ends a recording: runs the step of the last event, and completes the sample. */
void network_flush(network_stream *stream);
