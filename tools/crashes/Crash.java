import java.io.File;

/** Fails in the way that its argument names. */
public class Crash {
    static native void call(int which);

    public static void main(String[] args) throws Exception {
        switch (args[0]) {
            case "native" -> {
                System.load(new File(args[1]).getAbsolutePath());
                call(Integer.parseInt(args[2]));
            }
            case "path" -> System.loadLibrary("jnitensor");
            case "heap" -> System.out.println(new long[1 << 28].length);
            case "internals" -> String.class.getDeclaredField("value").setAccessible(true);
            default -> {
                try {
                    Integer.parseInt("SIGILL");
                } catch (NumberFormatException cause) {
                    if (args[0].equals("wrapped")) throw new IllegalStateException("bad setting", cause);
                    System.err.println("12:00:01.250 WARN Settings: using the default");
                    cause.printStackTrace();
                    System.out.println("listening on port 8080");
                }
            }
        }
    }
}
