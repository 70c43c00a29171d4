import org.tensorflow.TensorFlow;

/** Loading the native library is enough: its static initialisers already use AVX. */
public class Repro {
    public static void main(String[] args) {
        System.out.println("TF " + TensorFlow.version() + " loaded");
    }
}
