/** Reads the clock, as a profiler or a scheduler does. */
public class NanoTime {
    public static void main(String[] args) {
        long previous = System.nanoTime();
        for (int i = 0; i < 40_000_000; i++) {
            long now = System.nanoTime();
            if (now < previous) throw new AssertionError("the clock went back");
            previous = now;
        }
    }
}
